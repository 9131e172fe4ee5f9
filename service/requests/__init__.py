"""The parameters and bodies of requests, which routes, scenarios and bulk jobs all validate by."""
