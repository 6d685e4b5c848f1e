from einloom.cli.main import main

main()
