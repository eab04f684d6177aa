from nsai.cli import main

main()
