import sys


def main() -> None:
    if sys.platform == "win32":
        sys.exit("onstream runs on Linux and macOS: on Windows, use WSL 2 or Docker")
    try:  # Around the imports too, so that an early Ctrl-C shows no traceback.
        from onstream.supervision.processes import importing

        with importing():
            from onstream.cli.main import main as run_command

        run_command()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
