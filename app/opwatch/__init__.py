"""The opwatch server. Its public interface is its commands and its routes, not these modules."""
