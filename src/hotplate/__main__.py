from hotplate.cli.main import main

main()
