from triptych.cli.serve import main

main()
