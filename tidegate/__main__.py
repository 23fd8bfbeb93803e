from tidegate.scheduler.cli.main import main

main()
