"""What `onstream bench` measures, and the plain programs that it is measured against."""
