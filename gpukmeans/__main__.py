"""`python -m gpukmeans` is the `gpukmeans` command."""

from gpukmeans.cli import main

if __name__ == "__main__":
    main()
