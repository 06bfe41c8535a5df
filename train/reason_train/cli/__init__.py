"""The `reason-train` command.

Each subcommand is a module with `register(subparsers)`, which adds its parser, and `execute(arguments)`,
which converts the Namespace to typed values and calls the library. `execute` imports the library, so that
`--help` loads neither PyTorch nor NumPy.
"""
