"""Two commits compared, and the gate's verdict on them."""
