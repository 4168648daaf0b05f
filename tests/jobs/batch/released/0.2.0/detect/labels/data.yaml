# Written by gpu-lpd.
path: "HERE/inputs"
names: [license_plate]
