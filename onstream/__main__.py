import sys


def main() -> None:
    try:  # Around the imports too, so that an early Ctrl-C shows no traceback.
        from onstream import cli

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
