"""What every suite is built from and run by. It knows no benchmark; see docs/architecture.md."""
