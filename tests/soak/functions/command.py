import sys

from orders import Order

if body := sys.stdin.buffer.read():
    sys.stdout.buffer.writelines(Order(body).slowly())
