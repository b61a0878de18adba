"""The commands, and the one place where settings are read and parts are wired.

Commands import what they need when they run: aiohttp alone takes longer to import than `ps`
takes to answer.
"""
