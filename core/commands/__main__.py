from core.commands import main

main(prog_name="sandscope")
