exports_files(["demo.sh"])
