/* What marks a symbol that the backend looks up. */
#ifdef _WIN32
#define SX_EXPORT __attribute__((__dllexport__))
#else
#define SX_EXPORT __attribute__((__visibility__("default")))
#endif
