from snimpi.cli.main import main

main()
