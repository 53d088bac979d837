"""What setup.py, the build backend and the tests' emulator need to know to build the extension."""
