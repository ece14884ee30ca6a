from outpost_temporal.cli import main

main()
