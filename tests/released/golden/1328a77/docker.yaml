container hotplate-*: [hotplate.owner = a8ae6e6ee929abea, hotplate.process = PID]
network hotplate-*: [hotplate.network = hotplate]
volume hotplate-volume-*: [hotplate.filled = yes, hotplate.owner = a8ae6e6ee929abea, hotplate.process = PID]
