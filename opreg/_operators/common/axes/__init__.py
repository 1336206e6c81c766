"""What the operators that work along some axes share."""
