"""The block encoder's native code."""
