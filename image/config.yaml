functions: []
