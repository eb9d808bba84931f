from diffnaf.cli.commands import main

main()
