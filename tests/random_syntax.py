"""Statements of every form, and sources that are nearly made of them."""

# Words are spaced out, and a semicolon stands for a line break.
STATEMENTS = """\
let a = b + 1
a = f ( b , c = 1 )
a . b [ 1 , 2 ] += - c
if a ; f ( ) ; elif b ; a = 1 ; else ; return ; end
while a ; break ; end
for i in a ; continue ; end
fn f ( a , b : int = 1 ) -> [ m . T ] ; return a ; end
fn g ( k ) : f ( 1 ) |> temporal h
let f = fn ( a ) ; if a then 1 else 2 end
let v = if a then b elif c then d else e end
stream s = a |> m . f ( 1 ) ; |> g
struct P ( a , b : int )
enum E ( A , B )
use a
extern "l" { fn f ( a : f32 , b : ptr ) -> f32 ; fn g ( ) }
match a ; case 1 , 2 ; f ( ) ; case B f ( ) ; else ; end
@ device ( cpu ) ; kernel k ( a ) ; end
stage s ( a ) return a end
accumulator a ( b ) ; f ( ) = 1 ; g ( a , b ) = a + b ; end
accumulator a ; let b = 1 ; g ( b ) ; f ( ) = b ; end
enum E ( A ( a : int , b ) , B )
match a ; case A ( b , B ( _ ) ) ; f ( ) ; case m . A ( 1 , _ ) , B ; end
for { a , b } in c ; end
temporal stage a ; f ( b ) = b end
let m = { "a" : [ 1 , 2. , ] , "b" : ( a or b ) }
let a , b : int = f ( 1 ) ( 2 ) [ 0 ] ( )
var { a , b } = c
a , b . c , d [ 1 ] = 1 , 2 , 3
for a , b in c ; f ( ) ; end
use "a" as b
f ( fn ( a ) ; let b = if a then 1 else 2 ; for c in b ; break ; end ; return b ; end , 1 )
a [ fn ( ) f ( ) g ( ) end ] = fn ( b ) if b ; a = 1 ; elif fn ( ) end ; end end
let g = fn ( a ) match a ; case 1 ; a += 1 ; end ; end
f ( fmt "{a:>8}{b(1)(2)}" )
print ( "{a}" )
var x : int = try ( a and ! f"{b:.2}{" )""".splitlines()
WORDS = " ".join(STATEMENTS).split()
SOFT_KEYWORDS = ["stream", "kernel", "stage", "var", "enum", "match", "case", "temporal", "print", "try", "and", "or"]
SOFT_KEYWORDS += ["accumulator", "as", "fmt"]
STRING_PIECES = [*"{{{}}}aa1 +(),:.é", "2.", "0x", '\\"', '\\"', "\\\\", "\\n", "//", ":.2", "{a}", '{\\"s\\"}']


def mutant(rng):
    words = " ; ".join(rng.choices(STATEMENTS, k=rng.randint(1, 3))).split()
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(words) + 1)
        words = rng.choice(
            [
                words[:at] + words[at + 1 :],
                [*words[:at], rng.choice(WORDS), *words[at + rng.randint(0, 1) :]],
                [*words[:at], ";", *words[at:]],
                [word for word in words if word != ";" or rng.random() < 0.5],
                [rng.choice(SOFT_KEYWORDS) if word in "abfg" and rng.random() < 0.5 else word for word in words],
            ]
        )
    # The calls in front move the statements across the edges of the lexer's and the parser's chunks.
    return "f()\n" * rng.randrange(64) + " ".join(words).replace(";", "\n")
