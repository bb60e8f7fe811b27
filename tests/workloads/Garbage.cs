// Runs every kind of collection without end: ephemeral, background with others inside it, and blocking full ones.
using System.Runtime.CompilerServices;

var survivors = new Node[400_000];
for (int i = 0; i < survivors.Length; i++) survivors[i] = new Node(new Node(null));
Console.WriteLine("ready");
for (int round = 1; ; round++)
{
    Churn.Allocate(survivors, round);
    if (round % 3 == 0) GC.Collect(2, GCCollectionMode.Forced, blocking: round % 12 == 0);
    if (round % 3 == 1) GC.Collect(round % 2);
}

sealed class Node(Node? next)
{
    public readonly Node? Next = next;
}

static class Churn
{
    public static object? Sink;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Allocate(Node[] survivors, int round)
    {
        for (int i = 0; i < 2000; i++) survivors[(round * 2000 + i) % survivors.Length] = new Node(new Node(null));
        for (int i = 0; i < 4000; i++) Sink = new char[1000];
        Sink = new long[100_000];
    }
}
