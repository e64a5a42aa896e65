/* A Windows program that stands for a C compiler under Wine. It gives its arguments to the Linux
 * cross compiler that the macro COMPILER names, with Windows' paths turned into Linux's. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

static void *of_wine(const char *library, const char *name) {
    return (void *)GetProcAddress(GetModuleHandleA(library), name);
}

static char *for_linux(const wchar_t *word) {
    char *(*path_of)(const wchar_t *) = of_wine("kernel32", "wine_get_unix_file_name");
    if (word[0] && word[1] == L':') return path_of(word);
    int len = WideCharToMultiByte(CP_UTF8, 0, word, -1, NULL, 0, NULL, NULL);
    char *text = malloc(len);
    WideCharToMultiByte(CP_UTF8, 0, word, -1, text, len, NULL, NULL);
    return text;
}

/* Wine does not give a Linux program this one's output, so that passes through a file. */
static void pass_on(const wchar_t *path, FILE *to) {
    FILE *file = _wfopen(path, L"rb");
    for (int byte; (byte = fgetc(file)) != EOF;) fputc(byte, to);
    fclose(file);
    DeleteFileW(path);
}

int wmain(int count, wchar_t **words) {
    wchar_t folder[MAX_PATH], out[MAX_PATH], err[MAX_PATH];
    GetTempPathW(MAX_PATH, folder);
    GetTempFileNameW(folder, L"out", 0, out);
    GetTempFileNameW(folder, L"err", 0, err);

    char *script = "out=$0 err=$1; shift; exec " COMPILER " \"$@\" >\"$out\" 2>\"$err\"";
    char *first[] = {"/bin/sh", "-c", script, for_linux(out), for_linux(err)};
    char **all = memcpy(calloc(5 + count, sizeof *all), first, sizeof first);
    for (int at = 1; at < count; at++) all[4 + at] = for_linux(words[at]);

    int (*spawn)(char **, int wait) = of_wine("ntdll", "__wine_unix_spawnvp");
    int status = spawn(all, 1);
    pass_on(out, stdout);
    pass_on(err, stderr);
    return status;
}
