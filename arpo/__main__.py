from arpo.cli import main

main()
