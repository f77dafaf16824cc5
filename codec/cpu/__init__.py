"""The native code of the block encoder and of splat video."""
