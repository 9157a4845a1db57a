"""WebAssembly components as controllers. docs/sandbox.md says what holds them in."""
