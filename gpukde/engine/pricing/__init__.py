"""What a route is priced from: the job, the backend's costs and a few probe rows."""
