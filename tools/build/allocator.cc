// Replaces operator new in the tools. A large Job is millions of small objects, and mimalloc puts them on huge pages:
// the time goes to page faults otherwise.
#include <mimalloc-new-delete.h>
