"""What every layer needs: array types, compilation, threads, progress and safe writes."""
