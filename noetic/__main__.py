from noetic.cli import main

main()
