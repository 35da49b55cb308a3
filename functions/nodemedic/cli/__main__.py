from nodemedic.cli.main import main

main()
