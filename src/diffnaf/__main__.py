from diffnaf.cli import main

main()
