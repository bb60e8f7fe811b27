// Works in two namespaces, throws all the time, and pauses for many long collections.
using System.Runtime.CompilerServices;

// Enough that a pause outlasts a time slice of the page, on a fast processor too.
var shelves = Enumerable.Range(0, 6_000_000).Select(number => new int[] { number }).ToArray();
Console.WriteLine("ready");
while (true)
{
    for (int round = 0; round < 10; round++)
    {
        Acme.Billing.Invoices.Add(2_000_000);
        Acme.Stock.Counter.Recount();
    }
    GC.Collect();
    GC.KeepAlive(shelves);
}

namespace Acme.Billing
{
    static class Invoices
    {
        [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
        public static long Add(int lines)
        {
            long sum = 0;
            for (int line = 0; line < lines; line++) sum = sum * 31 + line;
            return sum;
        }
    }
}

namespace Acme.Stock
{
    static class Counter
    {
        public static object? Sink;

        [MethodImpl(MethodImplOptions.NoInlining | MethodImplOptions.AggressiveOptimization)]
        public static void Recount()
        {
            Sink = new byte[50_000];
            try
            {
                throw new InvalidOperationException("miscounted");
            }
            catch (InvalidOperationException)
            {
            }
        }
    }
}
