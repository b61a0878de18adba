#!/.hotplate/bundle/ld.so /.hotplate/bundle/bin/python
"""Is mounted over an image's entrypoint, and reports the arguments that the node gives that."""

import json
import sys

if __name__ == "__main__":
    with open("/dev/termination-log", "w") as message:
        json.dump(sys.argv, message)
