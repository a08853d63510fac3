"""The GPU targets: device code, its binaries, the driver and the PTX emulator."""
