"""Model-based forests, and the treatment effects of trees and forests."""
