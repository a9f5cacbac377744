from boneatlas.cli.main import run_as_process

raise SystemExit(run_as_process())
