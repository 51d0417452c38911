exports_files(["run_case.sh"])
