from asrport.cli import main

main(prog_name="asrport")
