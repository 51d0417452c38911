# Checks a training job on every pull request. The variable PREFLIGHT_ARCHIVE says where you keep preflight.tar.gz.
name: preflight
on: pull_request
jobs:
  check:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
    env:
      PREFLIGHT_ARCHIVE: ${{ vars.PREFLIGHT_ARCHIVE }}
      BUDGET: 16GiB
    steps:
      - uses: actions/checkout@v4
      - name: Install
        run: |
          curl --fail --silent --show-error --location "$PREFLIGHT_ARCHIVE" | tar -xz -C "$RUNNER_TEMP"
          echo "$RUNNER_TEMP/preflight/bin" >> "$GITHUB_PATH"
      - name: Check
        run: |
          fsdp-check dense_step.json --world_size=16 --wrap='layers\.\d+$' --param_dtype=bfloat16 |
            buf-liveness --dim=batch=8192 --budget="$BUDGET" --reserve=2GiB |
            shard-plan - tables.csv --gpu=a100_40gb --batch_size=8192 --optimizer=rowwise_adagrad --output=job.txtpb
      - name: Report
        if: always()
        run: |
          job-report job.txtpb --format=markdown >> "$GITHUB_STEP_SUMMARY" || true
          job-report job.txtpb --output=report.html
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: preflight-report
          path: report.html
