/* A graph that is hard to draw: 2,000 numbered functions, 512 more with other names, and a stack 150 frames deep.
 * Usage: wide_and_deep [changed]    Once changed, `parse` does four times the work, and `audit` none.
 * Build it with -O0, which is quick, and keeps every call. */
#include <stdio.h>
#include <string.h>

static volatile long sink;

#define SPIN(rounds) for (long i = 0; i < (rounds); i++) sink += i

#define DIGITS(F, n) F(n##0) F(n##1) F(n##2) F(n##3) F(n##4) F(n##5) F(n##6) F(n##7) F(n##8) F(n##9)
#define FIFTY(F, n) DIGITS(F, n##0) DIGITS(F, n##1) DIGITS(F, n##2) DIGITS(F, n##3) DIGITS(F, n##4)
#define QUARTER(F, n) FIFTY(F, n##0) FIFTY(F, n##1) FIFTY(F, n##2) FIFTY(F, n##3) FIFTY(F, n##4)
#define NUMBERS(F) QUARTER(F, 1) QUARTER(F, 2) QUARTER(F, 3) QUARTER(F, 4) QUARTER(F, 5) QUARTER(F, 6) QUARTER(F, 7) QUARTER(F, 8)
#define DEFINE_SCAN(n) void Regex##n##_Scan(void) { SPIN(500); }
#define CALL_SCAN(n) Regex##n##_Scan();
NUMBERS(DEFINE_SCAN)
void scan_all(void) { NUMBERS(CALL_SCAN) }

#define LETTERS(F, w) F(w##a) F(w##b) F(w##c) F(w##d) F(w##e) F(w##f) F(w##g) F(w##h)
#define PAIRS(F, w) LETTERS(F, w##a) LETTERS(F, w##b) LETTERS(F, w##c) LETTERS(F, w##d) LETTERS(F, w##e) LETTERS(F, w##f) LETTERS(F, w##g) LETTERS(F, w##h)
#define WORDS(F) PAIRS(F, a) PAIRS(F, b) PAIRS(F, c) PAIRS(F, d) PAIRS(F, e) PAIRS(F, f) PAIRS(F, g) PAIRS(F, h)
#define DEFINE_RULE(w) void rule_##w(void) { SPIN(1000); }
#define CALL_RULE(w) rule_##w();
WORDS(DEFINE_RULE)
void apply_rules(void) { WORDS(CALL_RULE) }

void bottom(void) { SPIN(1600000); }

void descend(int depth) {
    if (depth == 0) bottom();
    else descend(depth - 1);
}

void parse(long rounds) { SPIN(rounds); }
void parse_order(long rounds) { parse(rounds); }
void parse_reply(long rounds) { parse(rounds); }
void audit(void) { SPIN(500000); }

int main(int count, char **words) {
    int is_changed = count > 1 && strcmp(words[1], "changed") == 0;
    puts("ready");
    fflush(stdout);
    for (;;) {
        scan_all();
        apply_rules();
        descend(150);
        parse_order(is_changed ? 1600000 : 400000);
        parse_reply(is_changed ? 800000 : 200000);
        if (!is_changed) audit();
    }
}
