from sbopt.cli import run

run()
