from splitrec.cli import main

main()
