"""Train the projection refiner on a user's volumes."""
