import os

# These tests change the machine that they run on, so they run only in the guest.
collect_ignore_glob = [] if "VM_SET_UP" in os.environ else ["test_*.py"]
