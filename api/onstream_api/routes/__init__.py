"""The HTTP routes, in one module for each subject.

To add a route, write it inside `create_router` of the module for its subject, and declare its JSON
in `schemas.py`. A new module goes in `ROUTERS`, which each classifier gets. A route that changes
state or shows images must depend on `context.access`.
"""

from onstream_api.routes import (
    actions,
    answers,
    classifiers,
    corrections,
    images,
    maps,
    models,
    review,
    samples,
    sensors,
    status,
)

DEPLOYMENT_ROUTERS = (classifiers.create_router, sensors.create_router)
ROUTERS = (
    images.create_router,
    maps.create_router,
    answers.create_router,
    review.create_router,
    samples.create_router,
    corrections.create_router,
    actions.create_router,
    models.create_router,
    status.create_router,
)
