"""The command line: flags, signals and printing. The work is done in `app` and below.

Commands import what they need when they run: aiohttp alone takes longer to import than `ps`
takes to answer.
"""
