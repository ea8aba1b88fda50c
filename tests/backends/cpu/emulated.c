/* Runs kernel calls for a test on another machine type. Both sides have one file of memory at the same address.
   With that file and its size as arguments, it reads a kernel's number and its arguments, and answers with the status.
   Without any, it prints the best build for its CPU. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include "library.c"

int main(int count, char **arguments) {
    if (count == 1) return puts(best_build()) < 0;
    void *wanted = (void *)atol(arguments[3]);
    if (mmap(wanted, atol(arguments[2]), PROT_READ | PROT_WRITE, MAP_SHARED, open(arguments[1], O_RDWR), 0) != wanted)
        return 1;
    for (i64 words[1 + MOST_ARGUMENTS]; fread(words, sizeof words, 1, stdin);)
        putchar(call_kernel(1, words[0], words + 1)), fflush(stdout);
    return 0;
}
