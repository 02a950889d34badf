from triptych.cli.commands import main

main()
